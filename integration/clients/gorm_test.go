package clients

import (
	"errors"
	"fmt"
	"testing"

	"gorm.io/driver/postgres"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"
)

type account struct {
	gorm.Model
	Name    string `gorm:"size:40;not null;index"`
	Balance int    `gorm:"default:100"`
	Orders  []order
}

type order struct {
	AccountID uint `gorm:"primaryKey;autoIncrement:false"`
	ID        uint `gorm:"primaryKey;autoIncrement"`
	Item      string
}

// accountV2 is the model after a release that adds a column.
type accountV2 struct {
	gorm.Model
	Name    string `gorm:"size:80;not null;index:idx_accounts_name"`
	Country string `gorm:"default:DE"`
}

func (accountV2) TableName() string { return "accounts" }

func TestGORM(t *testing.T) {
	check(t, func(t *testing.T, url string) string {
		p := &gormProgram{transcript: transcript{t: t}}
		var err error
		p.db, err = gorm.Open(postgres.Open(url))
		p.must(err)
		pool, err := p.db.DB()
		p.must(err)
		defer pool.Close()

		p.must(p.db.AutoMigrate(&account{}, &order{}))
		p.must(p.db.AutoMigrate(&account{}, &order{}))
		accounts := p.create()
		p.change(accounts)
		p.transact(accounts)
		p.must(p.db.AutoMigrate(&accountV2{}))
		p.read(accounts)
		return p.String()
	})
}

// gormProgram prints no generated id, since a cluster's need not be consecutive.
type gormProgram struct {
	transcript
	db *gorm.DB
}

func (p *gormProgram) did(label string, result *gorm.DB) {
	p.t.Helper()
	p.must(result.Error)
	p.print(label, result.RowsAffected)
}

func (p *gormProgram) create() []account {
	p.did("create", p.db.Create(&account{Name: "single"}))
	accounts := make([]account, 30)
	for i := range accounts {
		accounts[i] = account{Name: fmt.Sprintf("account %02d", i), Orders: []order{{Item: fmt.Sprint("item ", i)}}}
	}
	p.did("batch", p.db.CreateInBatches(&accounts, 12))
	return accounts
}

func (p *gormProgram) change(accounts []account) {
	accounts[1].Balance = 7
	p.did("save", p.db.Save(&accounts[1]))
	p.did("update", p.db.Model(&account{}).Where("name LIKE ?", "%5").Update("balance", gorm.Expr("balance + ?", 5)))
	accounts[2].Balance, accounts[3].Balance = 2, 3
	p.did("upsert", p.db.Clauses(clause.OnConflict{UpdateAll: true}).Create(accounts[2:6]))
	p.did("soft delete", p.db.Delete(&accounts[6]))
	p.did("delete", p.db.Unscoped().Select("Orders").Delete(&accounts[7]))
}

func (p *gormProgram) transact(accounts []account) {
	undo := errors.New("undo")
	p.must(p.db.Transaction(func(tx *gorm.DB) error {
		var locked account
		p.did("lock", tx.Clauses(clause.Locking{Strength: "UPDATE"}).First(&locked, accounts[8].ID))
		p.did("pay", tx.Model(&locked).Update("balance", 0))
		p.print("nested", tx.Transaction(func(tx *gorm.DB) error {
			p.did("wipe", tx.Model(&account{}).Where("true").Update("balance", -1))
			return undo
		}))
		return tx.Model(&accounts[9]).Update("balance", 200).Error
	}))
}

func (p *gormProgram) read(accounts []account) {
	var one accountV2
	p.did("first", p.db.First(&one, accounts[20].ID))
	p.print("found", one.Name, one.Country)
	var page []account
	p.did("page", p.db.Preload("Orders").Order("name").Offset(1).Limit(15).Find(&page))
	for _, a := range page {
		p.print(a.Name, a.Balance, len(a.Orders), a.Orders[0].Item)
	}
	var joined int64
	p.did("join", p.db.Model(&account{}).Joins("JOIN orders ON orders.account_id = accounts.id").Count(&joined))
	p.print("joined", joined)
}
